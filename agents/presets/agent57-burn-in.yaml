# The other reading of Agent57's "replay period": 80 of a sequence's 160 steps are burn-in.
extends: agent57
replay: {burn_in_steps: 80, trace_steps: 80, stride_steps: 80}
