import functools
import io


@functools.lru_cache(maxsize=64)
def encode(pixels, height, width, channels, grey=True):
    """Joined RGB images and their channel mapping, as Unity makes them from bytes in (height, width, channel) order."""
    from PIL import Image

    mapping = [0, 0, 0] if channels == 1 and grey else [*range(channels), *[-1] * (-channels % 3)]
    planes = [pixels[channel::channels] if channel >= 0 else bytes(height * width) for channel in mapping]
    file = io.BytesIO()
    for start in range(0, len(planes), 3):
        bands = [Image.frombytes("L", (width, height), plane) for plane in planes[start : start + 3]]
        Image.merge("RGB", bands).save(file, "PNG")
    return file.getvalue(), mapping
