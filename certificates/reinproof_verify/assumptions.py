"""The assumptions that several back ends share.

The checker copies a back end's assumptions into the certificate and the verifier demands the same ones, so
they are part of the format: rewording one invalidates the certificates that hold it.
"""

SIMULATOR = "The claim is about the recorded simulator, not about the system that it models."
ARITHMETIC = (
    "A bounded network runs in exact arithmetic or in IEEE float32, "
    "without TF32, bfloat16 or Winograd convolution."
)
WITNESS = "A counterexample shows what the unedited model does in onnxruntime."
SEED = "The seed and the models were chosen without looking at this sample: the confidence holds for one run."
ONE_HOT = (
    "A discrete observation is attacked as its one-hot code, "
    "so showing another value takes a radius of 1 in linf, about 1.42 in l2, and 2 in l1."
)
PIXELS = "The radius is in the observation's own units, in which a pixel runs from 0 to 255."
