"""Object stores, HTTP and other file systems, through fsspec, which is imported when needed.

urls      telling an address from its secrets, and `storage_options`
store     what every store does: retries, and errors that are safe to show
buckets   S3 and Google Cloud Storage; web is HTTP; general is any other scheme
files     an object as a File; stream reads one in order
places    from an address to Files
"""
