"""One huge file over several workers.

The map is divided into boxes, each of which is a part. A task computes the features of a part's points, wherever in
the file they are, and stores them beside the outputs. A last task reads them in the file's order, and writes it.
"""
