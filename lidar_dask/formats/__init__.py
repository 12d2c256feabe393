"""LAS, LAZ, COPC and Parquet on the host.

Headers and records are handled as bytes, so that whatever we do not interpret comes out as it went in.
"""
