"""Images between bytes and pixels: decoding, encoding and resampling."""
