#include "blob/erasure.h"

#include <isa-l/erasure_code.h>

#include <algorithm>
#include <vector>

#include "absl/log/check.h"

namespace millrace::blob {
namespace {

using Matrix = std::vector<unsigned char>;  // Row by row.

constexpr size_t kTableBytes = 32;  // That isa-l makes of each coefficient.

// A row for each output, which says how much of each input goes into it.
Matrix Coefficients(const Stripes& stripes, std::span<const Shard> inputs,
                    std::span<const Shard> outputs) {
  const size_t k = stripes.data_shards;
  Matrix code(stripes.stripe_chunks() * k);
  gf_gen_cauchy1_matrix(code.data(), static_cast<int>(stripes.stripe_chunks()),
                        static_cast<int>(k));
  Matrix known;
  for (const Shard& input : inputs)
    std::copy_n(&code[input.index * k], k, std::back_inserter(known));
  Matrix inverse(k * k);
  CHECK_EQ(gf_invert_matrix(known.data(), inverse.data(), static_cast<int>(k)), 0);

  Matrix result(outputs.size() * k);
  for (size_t cell = 0; cell < result.size(); ++cell) {
    for (size_t i = 0; i < k; ++i) {
      result[cell] ^=
          gf_mul(code[(outputs[cell / k].index * k) + i], inverse[(i * k) + (cell % k)]);
    }
  }
  return result;
}

unsigned char* At(const Shard& shard, size_t offset) {
  return reinterpret_cast<unsigned char*>(shard.bytes.data()) + offset;
}

// Computes [begin, end), which each input either covers or lies before.
void ComputeRange(const Matrix& coefficients, std::span<const Shard> inputs,
                  std::span<const Shard> outputs, size_t begin, size_t end) {
  std::vector<unsigned char*> sources;
  for (const Shard& input : inputs) {
    if (input.bytes.size() > begin) sources.push_back(At(input, begin));
  }
  Matrix used;
  for (size_t cell = 0; cell < coefficients.size(); ++cell) {
    if (inputs[cell % inputs.size()].bytes.size() > begin) used.push_back(coefficients[cell]);
  }
  std::vector<unsigned char*> results;
  for (const Shard& output : outputs) {
    results.push_back(At(output, begin));
    if (sources.empty()) std::fill_n(results.back(), end - begin, 0);
  }
  if (sources.empty()) return;
  const auto columns = static_cast<int>(sources.size());
  const auto rows = static_cast<int>(results.size());
  Matrix tables(used.size() * kTableBytes);
  ec_init_tables(columns, rows, used.data(), tables.data());
  ec_encode_data(static_cast<int>(end - begin), columns, rows, tables.data(), sources.data(),
                 results.data());
}

}  // namespace

void ComputeShards(const Stripes& stripes, std::span<const Shard> inputs,
                   std::span<const Shard> outputs) {
  CHECK_EQ(inputs.size(), stripes.data_shards);
  const Matrix coefficients = Coefficients(stripes, inputs, outputs);
  const size_t length = outputs.front().bytes.size();
  for (size_t begin = 0, end = 0; begin < length; begin = end) {
    end = length;
    for (const Shard& input : inputs) {
      if (input.bytes.size() > begin) end = std::min(end, input.bytes.size());
    }
    ComputeRange(coefficients, inputs, outputs, begin, end);
  }
}

}  // namespace millrace::blob
