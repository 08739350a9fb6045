# The other reading of NGU's "replay period": 40 of a sequence's 80 steps are burn-in.
extends: ngu
replay: {burn_in_steps: 40, trace_steps: 40, stride_steps: 40}
