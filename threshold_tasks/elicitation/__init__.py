"""Find rewards, from the thresholds that experts pick or from a log of what users did."""

from threshold_tasks.elicitation.measured import measure_rewards
from threshold_tasks.elicitation.picks import elicit
from threshold_tasks.elicitation.results import Elicitation, Measurement

__all__ = ["Elicitation", "Measurement", "elicit", "measure_rewards"]
