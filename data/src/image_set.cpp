#include <algorithm>
#include <numeric>

#include "collection.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep {
namespace {

using Indices = std::vector<std::int64_t>;

Indices count_up(std::int64_t count) {
  Indices indices(static_cast<std::size_t>(count));
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

void require_labels(const detail::ImageCollection& collection) {
  if (collection.why_unlabelled.empty()) return;
  io::refuse(io::printable(collection.description, io::longest_path), ": has no labels: ", collection.why_unlabelled);
}

}  // namespace

ImageSet::ImageSet(std::shared_ptr<const detail::ImageCollection> collection)
    : collection_(std::move(collection)), chosen_(std::make_shared<const Indices>(count_up(collection_->count))) {}

std::int64_t ImageSet::size() const { return std::ssize(*chosen_); }

Shape ImageSet::image_shape() const {
  return {collection_->size.height, collection_->size.width, collection_->size.channels};
}

const std::string& ImageSet::description() const { return collection_->description; }

std::int64_t ImageSet::skipped() const { return collection_->skipped; }

bool ImageSet::has_labels() const { return collection_->why_unlabelled.empty(); }

const std::vector<std::string>& ImageSet::class_names() const { return collection_->class_names; }

std::int64_t ImageSet::position(std::int64_t index) const {
  if (index < 0 || index >= size()) io::refuse("there is no image ", index, " in a set of ", size());
  return (*chosen_)[index];
}

std::int64_t ImageSet::label(std::int64_t index) const {
  require_labels(*collection_);
  return collection_->labels[position(index)];
}

std::string ImageSet::name(std::int64_t index) const { return collection_->name(position(index)); }

Tensor ImageSet::images(std::span<const std::int64_t> indices) const {
  const io::PictureSize& form = collection_->size;
  const Type type{DType::f32, {std::ssize(indices), form.height, form.width, form.channels}};
  const auto values_each = static_cast<std::size_t>(image_shape().count());
  return detail::fill_tensor(type, [&](std::span<std::byte> bytes) {
    auto* values = reinterpret_cast<float*>(bytes.data());
    for (const std::int64_t index : indices) {
      const io::Picture picture = collection_->picture(position(index));
      io::about(name(index), [&] { io::render(picture, form, collection_->range, {values, values_each}); });
      values += values_each;
    }
  });
}

Tensor ImageSet::labels(std::span<const std::int64_t> indices) const {
  require_labels(*collection_);
  return detail::fill_tensor({DType::i64, {std::ssize(indices)}}, [&](std::span<std::byte> bytes) {
    std::ranges::transform(indices, reinterpret_cast<std::int64_t*>(bytes.data()),
                           [&](std::int64_t index) { return label(index); });
  });
}

Tensor ImageSet::images() const { return images(count_up(size())); }

Tensor ImageSet::labels() const { return labels(count_up(size())); }

ImageSet ImageSet::with_labels(const std::function<bool(std::int64_t)>& keep) const {
  require_labels(*collection_);
  Indices kept = *chosen_;
  std::erase_if(kept, [&](std::int64_t place) { return !keep(collection_->labels[place]); });
  ImageSet subset = *this;
  subset.chosen_ = std::make_shared<const Indices>(std::move(kept));
  return subset;
}

ImageSet ImageSet::slice(std::int64_t first, std::int64_t count) const {
  if (first < 0 || first > size() || count < 0) {
    io::refuse("cannot take ", count, " images from image ", first, " on, in a set of ", size());
  }
  const auto start = chosen_->begin() + first;
  ImageSet subset = *this;
  subset.chosen_ = std::make_shared<const Indices>(start, start + std::min(count, size() - first));
  return subset;
}

}  // namespace lockstep
