"""A stand-in for a Databricks workspace, on loopback: `python databricks_stand_in.py PORT`, in an empty folder.

Tracking is MLflow's own server. Unity Catalog and the Files API are written here, on MLflow's own messages, and refuse
what Databricks documents as unsupported. The client under test is MLflow's real one for Databricks.
"""

import os
import re
import sys
import threading
import time
from pathlib import Path

from flask import Flask, abort, jsonify, make_response, request, send_file
from google.protobuf.json_format import MessageToDict, ParseDict
from mlflow.protos import databricks_uc_registry_messages_pb2 as messages
from werkzeug.serving import run_simple

TOKEN = "dapi-stand-in"
CATALOG = "/api/2.0/mlflow/unity-catalog/"
PAGE = 2  # Small, so that every search has to follow its tokens.

workspace, models, versions, lock = Flask(__name__), {}, {}, threading.Lock()


def refuse(message, code="INVALID_PARAMETER_VALUE", status=400):
    abort(make_response(jsonify(error_code=code, message=message), status))


def model_of(given):
    name = given["name"].lower()
    if len(name.split(".")) != 3:
        refuse("Please specify all three levels of the model in the form `catalog_name.schema_name.model_name`")
    return models.get(name) or refuse(f"Routine or Model '{name}' does not exist.", "RESOURCE_DOES_NOT_EXIST", 404)


def version_of(given):
    found = versions[model_of(given).name].get(given["version"])
    return found or refuse("Model version does not exist.", "RESOURCE_DOES_NOT_EXIST", 404)


def remove(entries, **fields):
    for entry in [one for one in entries if all(getattr(one, name) == value for name, value in fields.items())]:
        entries.remove(entry)


def set_tag(owner, key, value):
    if re.search(r"[.,\-=/:]", key) or len(key) > 255 or len(value) > 1000:
        refuse(f"The tag {key} has a reserved character, or is too long.")
    remove(owner.tags, key=key)
    if len(owner.tags) >= 50:
        refuse("At most 50 tags are allowed.")
    owner.tags.add(key=key, value=value)


def page_of(key, found, given):
    start = int(given.get("page_token") or 0)
    more = {"next_page_token": str(start + PAGE)} if start + PAGE < len(found) else {}
    return {key: [as_json(one) for one in found[start : start + PAGE]], **more}


def as_json(message):
    return MessageToDict(message, preserving_proto_field_name=True)


def answer(path, given):
    owner = model_of if path.startswith("registered-models") else version_of
    match path.replace(":", "/").split("/"):
        case ["registered-models", "create"]:
            if (name := given["name"].lower()) in models:
                refuse(f"Routine or Model '{name}' already exists", "RESOURCE_ALREADY_EXISTS")
            models[name], versions[name] = messages.RegisteredModel(name=name), {}
            return {"registered_model": as_json(model_of(given))}
        case ["registered-models", "get"]:
            return {"registered_model": as_json(model_of(given))}
        case ["registered-models", "search"]:
            return page_of("registered_models", list(models.values()), given)
        case ["registered-models", "alias"] if request.method == "POST":
            remove(model_of(given).aliases, alias=given["alias"].lower())
            model_of(given).aliases.add(alias=given["alias"].lower(), version=version_of(given).version)
        case ["registered-models", "alias"] if request.method == "GET":
            aliased = [one.version for one in model_of(given).aliases if one.alias == given["alias"].lower()]
            return {"model_version": as_json(version_of(given | {"version": "".join(aliased)}))}
        case ["registered-models", "is-databricks-sdk-models-artifact-repository-enabled"]:
            return {"is_databricks_sdk_models_artifact_repository_enabled": True}
        case ["model-versions", "create"]:
            name = model_of(given).name
            number = str(len(versions[name]) + 1)
            fields = {key: given[key] for key in ("source", "run_id", "model_id") if key in given}
            made = {"name": name, "version": number, "creation_timestamp": int(time.time() * 1000), **fields}
            versions[name][number] = version = ParseDict(made, messages.ModelVersion(status="PENDING_REGISTRATION"))
            for tag in given.get("tags", []):
                set_tag(version, **tag)
            return {"model_version": as_json(version)}
        case ["model-versions", "finalize"]:
            version_of(given).status = messages.READY
            return {"model_version": as_json(version_of(given))}
        case ["model-versions", "get"]:
            return {"model_version": as_json(version_of(given))}
        case ["model-versions", "get-download-uri"]:
            return {"artifact_uri": f"s3://metastore/{version_of(given).name}/{given['version']}"}
        case ["model-versions", "search"]:
            named = re.fullmatch(r"name ?= ?'([^']+)'", given.get("filter", "")) or refuse("Only name = '...' filters.")
            return page_of("model_versions", list(versions[model_of({"name": named[1]}).name].values()), given)
        case [_, "set-tag"]:
            set_tag(owner(given), given["key"], given["value"])
        case [_, "delete-tag"]:
            remove(owner(given).tags, key=given["key"])
        case [_, "emit-lineage"]:
            pass
        case _:
            refuse(f"No API found for {path}", "ENDPOINT_NOT_FOUND", 404)
    return {}


@workspace.before_request
def require_token():
    if request.headers.get("Authorization") != f"Bearer {TOKEN}":
        refuse("Invalid access token.", "PERMISSION_DENIED", 403)


@workspace.route(f"{CATALOG}<path:path>", methods=["GET", "POST", "DELETE"])
def unity_catalog(path):
    with lock:
        return answer(path, {**request.args, **(request.get_json(force=True, silent=True) or {})})


@workspace.route("/api/2.0/fs/files/<path:path>", methods=["GET", "PUT"])
def files(path):
    file = Path("files", path).absolute()
    if request.method != "PUT":
        return send_file(file, "application/octet-stream") if file.is_file() else refuse(path, "NOT_FOUND", 404)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(request.get_data())
    return "", 204


@workspace.get("/api/2.0/fs/directories/<path:path>")
def directories(path):
    if not (folder := Path("files", path)).is_dir():
        refuse(path, "NOT_FOUND", 404)
    return {
        "contents": [
            {"path": f"/{one.relative_to('files')}", "is_directory": one.is_dir(), "file_size": one.stat().st_size}
            for one in folder.iterdir()
        ]
    }


@workspace.errorhandler(404)
def no_such_api(_):
    return jsonify(error_code="ENDPOINT_NOT_FOUND", message=f"No API found for {request.path}"), 404


if __name__ == "__main__":
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = f"sqlite:///{Path('mlflow.db').absolute()}"
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = "dbfs:/databricks/mlflow-tracking"
    from mlflow.server import app as tracking

    @tracking.before_request
    def require_experiment_paths():
        if request.path.endswith("experiments/create") and not request.get_json(force=True)["name"].startswith("/"):
            refuse("An experiment name must be an absolute path within the Databricks workspace.")

    def route(environ, start):
        path = environ["PATH_INFO"]
        is_tracking = path == "/health" or re.match(r"/api/2.0/mlflow/(runs|experiments|logged-models|metrics)", path)
        return (tracking if is_tracking else workspace)(environ, start)

    run_simple("127.0.0.1", int(sys.argv[1]), route, threaded=True)
