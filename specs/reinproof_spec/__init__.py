"""What a spec means: its syntax and types, its models, its simulator and its policy.

The checker and the verifier both trust this package, so it searches for nothing and proves nothing.
"""
