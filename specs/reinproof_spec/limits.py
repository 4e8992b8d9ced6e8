"""Every limit on the size of an input. Past one, the input is refused before the work begins."""

# The text of a spec or a VNN-LIB query.
MAX_SPEC_CHARACTERS = 48_000_000
MAX_SPEC_TOKENS = 2_000_000  # words, strings, brackets and commas
MAX_QUERY_TOKENS = 8_000_000  # in their place, for VNN-LIB. A 224 x 224 x 3 box in version 2.0 has 5,100,000
MAX_NESTING = 100
MAX_NUMBER_LENGTH = 1_200  # any float64, written out exactly, is shorter
MAX_TENSOR_RANK = 32
MAX_TENSOR_SIZE = 10_000_000
SENSOR_RANGE = (1e-30, 1e30)  # of a listed error or sigma, so that squares neither overflow nor vanish

MAX_MODEL_BYTES = 2**31 - 1  # with its external weights: the most that one protobuf message holds

# The first run of a model. Each limit grows with the size of its weights.
MAX_MODEL_SECONDS = 10
MAX_MODEL_MEMORY = 2 * 2**30

# What a spec may ask for.
MAX_STAGES = 100
MAX_HISTORY = 10_000
MAX_HORIZON = 1_000_000
MAX_SEED = 2**63 - 1
MAX_STARTS = 1_000_000
MAX_EPISODES = 20_000_000
MAX_ACTION_CHANGES = 1_000  # the l0 curve costs the square of this
MAX_SAMPLES = 10_000_000
MAX_MEDIAN_DRAWS = 100_001

# Where a whole episode is cut off, if its simulator has no time limit.
STEPS_WITHOUT_A_LIMIT = 500

# A recurrent policy, unrolled over the horizon of a safety query.
MAX_UNROLLED_STEPS = 64
MAX_UNROLLED_NEURONS = 65_536
MAX_UNROLLED_WEIGHTS = 2**25

# The equations of `declare-dynamics`.
MAX_PLANT_SIZE = 1_000
MAX_DISCRETE_ACTIONS = 10_000
MAX_REACH_ACTIONS = 256  # with (all-starts), which compares every pair of them
MAX_SUBSTEPS = 1_000
MAX_OPERATIONS = 200_000

# A VNN-LIB query, once expanded into a disjunction of cases.
MAX_CASES = 100_000
MAX_COMPARISONS = 1_000_000
MAX_CASE_NUMBERS = 20_000_000
MAX_CASE_INPUTS = 2**28  # the cases times the inputs. Cases may share a box, but each is bounded over it
MAX_RATIONAL_BITS = 4_096

# A recording for declare-reference.
MAX_REFERENCE_STEPS = 100_000
MAX_REFERENCE_BYTES = 256 * 2**20  # packed, and also unpacked

# A certificate.
MAX_TREE_NODES = 5_000_000
MAX_EVIDENCE_BYTES = 256 * 2**20
MAX_CERTIFICATE_BYTES = 512 * 2**20  # evidence is in base64 twice, which makes it 1.8 times longer

# A bundle. Its bytes are counted as they are unpacked.
MAX_BUNDLE_ENTRIES = 10_000
MAX_BUNDLE_DEPTH = 32
MAX_BUNDLE_BYTES = 4 * 2**30
MAX_BUNDLE_RATIO = 100  # of the bytes unpacked to the archive's own, past the next figure
BUNDLE_BYTES_AT_ANY_RATIO = 64 * 2**20

# A `reach` proof.
MAX_REACH_NODES = 2**26  # in all its trees
MAX_PIECE_DEPTH = 52  # so that the proved share is exact in float64
MAX_PIECE_NUMBERS = 2**24  # the pieces of the start set, times the coordinates of the state
MAX_SYMBOLS = 1_024
MAX_BLOCK_ROWS = 2**16  # of the cells that cover one set
MAX_WAITING_NUMBERS = 2**26  # in the sets that one worker has yet to follow

# A graph that is refuted by quadratic forms, which take memory in the square of its size.
MAX_QUADRATIC_INPUTS = 32
MAX_QUADRATIC_VALUES = 2_048  # the sum of its nodes' sizes
