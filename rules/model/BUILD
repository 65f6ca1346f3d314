exports_files(["features.c", "package.py.in"])
