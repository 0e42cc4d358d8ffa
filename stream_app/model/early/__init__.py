"""Early signs: what the signs of life in open windows say of the reward to come.

1. `steps`: how a window is divided by age.
2. `sums`: the sums that are kept of closed and open windows.
3. `signs`: those sums as evidence.
4. `ladder`: each line's effect, followed from the first sign up to the reward.
5. `steering`: that, added to what the adaptive model knows, for the sampler.
6. `findings`: what is said to people.
"""

from stream_app.model.early.steps import step_edges

__all__ = ["step_edges"]
