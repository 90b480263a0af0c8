// Registers the geometry as TensorFlow ops: shape functions, input checks and threads.
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "geometry.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"

namespace tf_ops {
namespace {

using tensorflow::OpKernel;
using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;
using tensorflow::TensorShape;
using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

// The caller works through the tasks too, and waits only for those that a helper has begun. Unlike
// tensorflow::Shard, this can nest, and does not stall while other ops fill the pool.
Parallel OnThreadPool(OpKernelContext* context) {
  struct Progress {
    std::atomic<int64_t> next{0}, done{0};
    std::mutex mutex;
    std::condition_variable finished;
  };
  const auto* pool = context->device()->tensorflow_cpu_worker_threads();
  const int64_t threads = std::min(pool->num_threads, tensorflow::GetPerThreadMaxParallelism());
  return [=](int64_t count, const std::function<void(int64_t)>& task) {
    const auto progress = std::make_shared<Progress>();
    const auto work = [progress, count, task = &task] {
      for (int64_t i; (i = progress->next++) < count;) {
        (*task)(i);
        if (++progress->done < count) continue;
        const std::lock_guard<std::mutex> lock(progress->mutex);
        progress->finished.notify_one();
      }
    };
    for (int64_t i = 1; i < std::min(threads, count); ++i) pool->workers->Schedule(work);
    work();
    std::unique_lock<std::mutex> lock(progress->mutex);
    progress->finished.wait(lock, [&] { return progress->done == count; });
  };
}

absl::Status Require(bool condition, const std::string& rule) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(rule);
}

absl::Status RequireShape(bool condition, const Tensor& tensor, const std::string& rule) {
  return condition ? absl::OkStatus() : Require(false, rule + ", but has shape " + tensor.shape().DebugString());
}

const float* Floats(const Tensor& tensor) { return static_cast<const float*>(tensor.data()); }

absl::Status CheckCloud(const Tensor& cloud, int rank, const std::string& name) {
  TF_RETURN_IF_ERROR(RequireShape(cloud.dims() == rank && cloud.dim_size(rank - 1) == 3, cloud,
                                  name + (rank == 3 ? " must be [batch, points, 3]" : " must be [points, 3]")));
  TF_RETURN_IF_ERROR(RequireShape(cloud.dim_size(rank - 2) < INT32_MAX, cloud, name + " must have under 2^31 rows"));
  return Require(InRange(Floats(cloud), cloud.NumElements()), name + " must be finite, and smaller than 1e18");
}

absl::Status CheckSearch(const Tensor& points, const Tensor& queries) {
  TF_RETURN_IF_ERROR(CheckCloud(points, 3, "points"));
  TF_RETURN_IF_ERROR(CheckCloud(queries, 3, "queries"));
  TF_RETURN_IF_ERROR(
      RequireShape(queries.dim_size(0) == points.dim_size(0), queries, "queries must have the batch size of points"));
  return Require(points.dim_size(1) > 0 || queries.dim_size(1) == 0, "points must not be empty");
}

template <class T>
absl::Status ReadScalar(const Tensor& tensor, const std::string& name, T* value) {
  TF_RETURN_IF_ERROR(RequireShape(tensor.dims() == 0, tensor, name + " must be a scalar"));
  *value = *static_cast<const T*>(tensor.data());
  return absl::OkStatus();
}

absl::Status ReadLength(const Tensor& tensor, const std::string& name, float* value) {
  TF_RETURN_IF_ERROR(ReadScalar(tensor, name, value));
  return Require(*value > 0 && *value < kMaxCoordinate, name + " must be positive and finite");
}

template <class T>
absl::Status Allocate(OpKernelContext* context, int output, std::initializer_list<int64_t> sizes, T** data) {
  TensorShape shape;
  Tensor* tensor;
  TF_RETURN_IF_ERROR(TensorShape::BuildTensorShape(sizes, &shape));
  TF_RETURN_IF_ERROR(context->allocate_output(output, shape, &tensor));
  *data = static_cast<T*>(tensor->data());
  return absl::OkStatus();
}

Cloud CloudOf(const Tensor& batch, int64_t i) { return {Floats(batch) + 3 * i * batch.dim_size(1), batch.dim_size(1)}; }

absl::Status RunKnn(OpKernelContext* context, int k, const Parallel& parallel) {
  const Tensor &points = context->input(0), &queries = context->input(1);
  TF_RETURN_IF_ERROR(CheckSearch(points, queries));
  const int64_t batch = queries.dim_size(0), rows = queries.dim_size(1);
  int32_t* neighbors;
  TF_RETURN_IF_ERROR(Allocate(context, 0, {batch, rows, k}, &neighbors));
  parallel(rows ? batch : 0,
           [&](int64_t i) { Knn(CloudOf(points, i), CloudOf(queries, i), k, neighbors + i * rows * k, parallel); });
  return absl::OkStatus();
}

absl::Status RunKnnLevel(OpKernelContext* context, int k, const Parallel& parallel) {
  const Tensor& points = context->input(0);
  int32_t coarse, *neighbors, *parents;
  TF_RETURN_IF_ERROR(CheckCloud(points, 3, "points"));
  TF_RETURN_IF_ERROR(ReadScalar(context->input(1), "coarse", &coarse));
  const int64_t batch = points.dim_size(0), rows = points.dim_size(1);
  TF_RETURN_IF_ERROR(Require(coarse >= (rows > 0) && coarse <= rows, "coarse must be from 1 to the number of points"));
  TF_RETURN_IF_ERROR(Allocate(context, 0, {batch, rows, k}, &neighbors));
  TF_RETURN_IF_ERROR(Allocate(context, 1, {batch, rows}, &parents));
  parallel(rows ? batch : 0, [&](int64_t i) {
    KnnLevel(CloudOf(points, i), k, coarse, neighbors + i * rows * k, parents + i * rows, parallel);
  });
  return absl::OkStatus();
}

absl::Status RunBallQuery(OpKernelContext* context, int k, const Parallel& parallel) {
  const Tensor &points = context->input(0), &centers = context->input(1);
  float radius;
  int32_t* members;
  TF_RETURN_IF_ERROR(CheckSearch(points, centers));
  TF_RETURN_IF_ERROR(ReadLength(context->input(2), "radius", &radius));
  const int64_t batch = centers.dim_size(0), rows = centers.dim_size(1);
  TF_RETURN_IF_ERROR(Allocate(context, 0, {batch, rows, k}, &members));
  parallel(rows ? batch : 0, [&](int64_t i) {
    BallQuery(CloudOf(points, i), CloudOf(centers, i), radius, k, members + i * rows * k, parallel);
  });
  return absl::OkStatus();
}

absl::Status RunFarthestPointSample(OpKernelContext* context, int, const Parallel& parallel) {
  const Tensor& points = context->input(0);
  int32_t count, *chosen;
  TF_RETURN_IF_ERROR(CheckCloud(points, 3, "points"));
  TF_RETURN_IF_ERROR(ReadScalar(context->input(1), "count", &count));
  TF_RETURN_IF_ERROR(Require(count >= 0, "count must not be negative"));
  TF_RETURN_IF_ERROR(Require(points.dim_size(1) > 0 || count == 0, "points must not be empty"));
  TF_RETURN_IF_ERROR(Allocate(context, 0, {points.dim_size(0), count}, &chosen));
  parallel(count ? points.dim_size(0) : 0,
           [&](int64_t i) { FarthestPointSample(CloudOf(points, i), count, chosen + i * count, parallel); });
  return absl::OkStatus();
}

absl::Status RunGridSubsample(OpKernelContext* context, int, const Parallel& parallel) {
  const Tensor &points = context->input(0), &features = context->input(2), &labels = context->input(3);
  float grid_size;
  TF_RETURN_IF_ERROR(CheckCloud(points, 2, "points"));
  TF_RETURN_IF_ERROR(ReadLength(context->input(1), "grid_size", &grid_size));
  const int64_t size = points.dim_size(0);
  TF_RETURN_IF_ERROR(RequireShape(features.dims() == 2 && features.dim_size(0) == size, features,
                                  "features must have one row for each point"));
  TF_RETURN_IF_ERROR(RequireShape(labels.dims() == 2 && labels.dim_size(0) == size && labels.dim_size(1) <= 1, labels,
                                  "labels must have one row for each point"));
  Cells cells;
  TF_RETURN_IF_ERROR(Require(GroupByCell({Floats(points), size}, grid_size, &cells, parallel),
                             "points span more than 2^21 cells on an axis: use a larger grid_size, or drop strays"));
  Columns<float, int32_t> output;
  int32_t* cell_of_point;
  TF_RETURN_IF_ERROR(Allocate(context, 0, {cells.size(), 3}, &output.xyz));
  TF_RETURN_IF_ERROR(Allocate(context, 1, {cells.size(), features.dim_size(1)}, &output.features));
  TF_RETURN_IF_ERROR(Allocate(context, 2, {cells.size(), labels.dim_size(1)}, &output.labels));
  TF_RETURN_IF_ERROR(Allocate(context, 3, {size}, &cell_of_point));
  const auto* label_data = labels.dim_size(1) ? static_cast<const int32_t*>(labels.data()) : nullptr;
  SummarizeCells(cells, {Floats(points), Floats(features), label_data}, features.dim_size(1), output, cell_of_point,
                 parallel);
  return absl::OkStatus();
}

template <absl::Status (*Run)(OpKernelContext*, int k, const Parallel&)>
class Kernel : public OpKernel {
 public:
  explicit Kernel(OpKernelConstruction* context) : OpKernel(context) {
    if (context->HasAttr("k")) context->SetStatus(context->GetAttr("k", &k_));
  }
  void Compute(OpKernelContext* context) override { context->SetStatus(Run(context, k_, OnThreadPool(context))); }

 private:
  int32_t k_ = 0;
};

// Output 0 holds k indices for each row of input `kQueries`. Output 1, if there is one, holds one.
template <int kQueries>
absl::Status SearchShape(InferenceContext* context) {
  ShapeHandle queries;
  int32_t k;
  TF_RETURN_IF_ERROR(context->WithRank(context->input(kQueries), 3, &queries));
  TF_RETURN_IF_ERROR(context->GetAttr("k", &k));
  const DimensionHandle batch = context->Dim(queries, 0), rows = context->Dim(queries, 1);
  context->set_output(0, context->MakeShape({batch, rows, k}));
  if (context->num_outputs() > 1) context->set_output(1, context->Matrix(batch, rows));
  return absl::OkStatus();
}

absl::Status SampleShape(InferenceContext* context) {
  ShapeHandle points;
  DimensionHandle count;
  TF_RETURN_IF_ERROR(context->WithRank(context->input(0), 3, &points));
  TF_RETURN_IF_ERROR(context->MakeDimForScalarInput(1, &count));
  context->set_output(0, context->Matrix(context->Dim(points, 0), count));
  return absl::OkStatus();
}

absl::Status GridShape(InferenceContext* context) {
  ShapeHandle points, features, labels;
  TF_RETURN_IF_ERROR(context->WithRank(context->input(0), 2, &points));
  TF_RETURN_IF_ERROR(context->WithRank(context->input(2), 2, &features));
  TF_RETURN_IF_ERROR(context->WithRank(context->input(3), 2, &labels));
  const DimensionHandle cells = context->UnknownDim();
  context->set_output(0, context->Matrix(cells, 3));
  context->set_output(1, context->Matrix(cells, context->Dim(features, 1)));
  context->set_output(2, context->Matrix(cells, context->Dim(labels, 1)));
  context->set_output(3, context->Vector(context->Dim(points, 0)));
  return absl::OkStatus();
}

}  // namespace

REGISTER_OP("TfSegKnn")
    .Input("points: float32")
    .Input("queries: float32")
    .Attr("k: int >= 1")
    .Output("neighbors: int32")
    .SetShapeFn(SearchShape<1>);
REGISTER_OP("TfSegKnnLevel")
    .Input("points: float32")
    .Input("coarse: int32")
    .Attr("k: int >= 1")
    .Output("neighbors: int32")
    .Output("parents: int32")
    .SetShapeFn(SearchShape<0>);
REGISTER_OP("TfSegBallQuery")
    .Input("points: float32")
    .Input("centers: float32")
    .Input("radius: float32")
    .Attr("k: int >= 1")
    .Output("members: int32")
    .SetShapeFn(SearchShape<1>);
REGISTER_OP("TfSegFarthestPointSample")
    .Input("points: float32")
    .Input("count: int32")
    .Output("chosen: int32")
    .SetShapeFn(SampleShape);
// Absent features or labels are passed as matrices with no columns.
REGISTER_OP("TfSegGridSubsample")
    .Input("points: float32")
    .Input("grid_size: float32")
    .Input("features: float32")
    .Input("labels: int32")
    .Output("cell_points: float32")
    .Output("cell_features: float32")
    .Output("cell_labels: int32")
    .Output("cells: int32")
    .SetShapeFn(GridShape);

REGISTER_KERNEL_BUILDER(Name("TfSegKnn").Device("CPU"), Kernel<RunKnn>);
REGISTER_KERNEL_BUILDER(Name("TfSegKnnLevel").Device("CPU"), Kernel<RunKnnLevel>);
REGISTER_KERNEL_BUILDER(Name("TfSegBallQuery").Device("CPU"), Kernel<RunBallQuery>);
REGISTER_KERNEL_BUILDER(Name("TfSegFarthestPointSample").Device("CPU"), Kernel<RunFarthestPointSample>);
REGISTER_KERNEL_BUILDER(Name("TfSegGridSubsample").Device("CPU"), Kernel<RunGridSubsample>);

}  // namespace tf_ops
