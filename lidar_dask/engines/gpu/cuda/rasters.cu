// The ground filter and the raster features. Each included file does what the module of its name in `rasters/` does
// with NumPy, which explains the method. `rasters/fused/` launches the kernels, and defines those modules' constants
// here with the module's name in front: DROP of `walls.py` is WALLS_DROP. Constants that are not whole are float32.
//
// A thread takes one cell or one point, and reads its whole window from the cache. So a kernel ends only where a step
// needs its neighbours' results. The results are NumPy's to the bit: every float operation is done in NumPy's order,
// and nothing is contracted. Only the sign of a zero and the payload of a NaN may differ, and columns have neither.

#include "raster_placing.cuh"
#include "raster_blocks.cuh"
#include "raster_outliers.cuh"
#include "raster_wide_roofs.cuh"
#include "raster_walls.cuh"
#include "raster_rock.cuh"
#include "raster_layers.cuh"
#include "raster_choice.cuh"
#include "raster_ground.cuh"
#include "raster_roofs.cuh"
#include "raster_features.cuh"
