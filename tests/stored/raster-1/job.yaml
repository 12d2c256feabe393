version: 1
products: [dtm, chm, class, p95]
cell: 2
min_height: 1
fill_holes: true
