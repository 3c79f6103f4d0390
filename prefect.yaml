# Deployments for a Prefect worker. `thresholds serve` needs neither this file nor a worker.
#
#   prefect work-pool create thresholds --type process
#   prefect deploy --all
#   prefect worker start --pool thresholds
#
# For your own model, copy this file and change the config paths and the name in the trigger.
name: threshold-tasks

definitions:
  pool: &pool
    name: thresholds

deployments:
  - name: nightly
    entrypoint: threshold_tasks.flows.triggers.update_on_schedule
    parameters:
      config: configs/rewards.yaml
    schedules:
      - cron: "0 6 * * *"
        timezone: UTC
    work_pool: *pool

  - name: on-event
    entrypoint: threshold_tasks.flows.triggers.update_on_event
    parameters:
      config: configs/rewards.yaml
    concurrency_limit: 1
    triggers:
      - type: event
        expect: [model.updated, content.updated]
        match:
          prefect.resource.id: thresholds.support-bot
        parameters:
          event: "{{ event.event }}"
          payload: "{{ event.payload }}"
    work_pool: *pool

  - name: new-versions
    entrypoint: threshold_tasks.flows.triggers.update_new_versions
    parameters:
      config: configs/rewards.yaml
    concurrency_limit: 1
    schedules:
      - interval: 300
    work_pool: *pool

  - name: on-change
    entrypoint: threshold_tasks.flows.triggers.update_on_change
    parameters:
      config: configs/rewards.yaml
    concurrency_limit: 1
    schedules:
      - interval: 300
    work_pool: *pool

  - name: all-models
    entrypoint: threshold_tasks.flows.many.update_folder
    parameters:
      folder: configs
    work_pool: *pool
