"""The GPU engine, and the only importer of CuPy. Importing it opens no CUDA context."""
