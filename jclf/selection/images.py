"""When a sweep works out the pretrained features of its images."""

from jclf.data.dataset import Dataset
from jclf.data.wording import Note
from jclf.pretrained.features import with_pretrained
from jclf.pretrained.weights import NoConnectionError
from jclf.training.devices import on_accelerator

SMALLEST_SIDE = 32
MOST_IMAGES, MOST_ON_ACCELERATOR = 5_000, 50_000
WITHOUT = "Only pixels were used. Pretrained features often make far fewer errors, and reveal edited copies."


def with_pretrained_if_useful(data: Dataset, for_the_grid: bool, progress: bool) -> Dataset:
    """Photographs get them whatever the grid, since they keep the copies of one out of different folds.

    If the data has to go without, a note says why, and that settles it.
    """
    schema, count = data.schema, len(data) + len(data.test or ())
    is_large = schema.from_larger_files or min((schema.image_shape or (0,))[:2]) >= SMALLEST_SIDE
    for_copies = schema.from_larger_files and "near_copies" not in data.guesses_off
    if not (is_large and (for_the_grid or for_copies)):
        return data
    if any(getattr(note, "kind", None) in ("pixels_only", "no_pretrained") for note in data.notes):
        return data
    if data.pretrained is None and count > (MOST_ON_ACCELERATOR if on_accelerator() else MOST_IMAGES):
        slow = (
            f"For {count:,} images they are slow: to wait for them, pass --features pretrained (features= in Python)."
        )
        return noted(data, Note("pixels_only", f"{WITHOUT} {slow}"))
    if schema.from_larger_files and data.test is not None and data.test.files is None:
        return noted(data, Note("pixels_only", f"{WITHOUT} They need the test images as files, as the others are."))
    try:
        return with_pretrained(data, progress)
    except NoConnectionError as error:
        return noted(data, Note("no_pretrained", f"{WITHOUT} {error}"))


def noted(data: Dataset, note: Note) -> Dataset:
    return data.replace(notes=(*data.notes, note))
