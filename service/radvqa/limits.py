"""The stated limits on one request, set above the sizes that occur in radiology."""

# The default of the server's limit on one image file. A local file has no limit: only one frame is read.
MAX_IMAGE_BYTES = 256 * 2**20
MAX_INFLATED_BYTES = 256 * 2**20
MAX_FRAME_PIXELS = 64_000_000
MAX_FRAMES = 10_000
MAX_DECODER_BYTES = 3 * 2**30
MAX_QUESTIONS = 32
MAX_QUESTION_CHARACTERS = 500

MAX_STUDY_BYTES = 4 * 2**30
MAX_STUDY_FILES = 20_000
MAX_SERIES_FRAMES_READ = 16
