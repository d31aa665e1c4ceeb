// OpenVDB's side of volumes.py. It keeps one level set, and a copy of it to dilate.

#include <openvdb/openvdb.h>
#include <openvdb/tools/Interpolation.h>
#include <openvdb/tools/Morphology.h>
#include <tbb/global_control.h>
#include <tbb/parallel_for.h>

using namespace openvdb;

static FloatGrid::Ptr band, copy;

extern "C" {

void start(int threads) {
  static tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
  initialize();
}

void load(const char *path) {
  io::File file(path);
  file.open(/*delayLoad=*/false);
  band = gridPtrCast<FloatGrid>(file.getGrids()->front());
}

void save(const char *path) { io::File(path).write({band}); }

void reset() { copy = band->deepCopy(); }

void dilate(int cells) {
  tools::dilateActiveValues(copy->tree(), cells, tools::NN_FACE_EDGE_VERTEX, tools::IGNORE_TILES);
}

long voxels() { return copy->activeVoxelCount(); }

long bytes() { return band->memUsage(); }

void sample(const float *points, float *values, long count) {
  tbb::parallel_for(tbb::blocked_range<long>(0, count, 4096), [&](const auto &range) {
    auto accessor = band->getConstUnsafeAccessor();
    for (long n = range.begin(); n < range.end(); ++n)
      values[n] = tools::BoxSampler::sample(accessor, Vec3R(points[3 * n], points[3 * n + 1], points[3 * n + 2]));
  });
}
}
