exports_files(["features.c"])
