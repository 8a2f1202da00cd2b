// Greedy non-maximum suppression, one stripe of up to 1,024 slots at a time. `overlap_masks` finds which of a
// stripe's boxes cover which, `select_survivors` walks those bits, and `suppress_later` tries the stripe's
// survivors on all later boxes. So only the walk is serial, a box that is dropped is never compared again,
// and memory is linear in the boxes.
//
// An image has `slots` shapes of `width` values. The stripe starts at slot `first` and has `words` times 32
// slots, though the last few may not exist. `counts` has each image's survivors so far; at `most`, its work
// ends.

#include "shapes.cuh"

constexpr int SHARE = 64;  // the survivors that one thread of `suppress_later` tries

template <typename T>
__device__ inline bool covers(const T* a, const T* b, int width, T threshold) {
  return a[GROUP] == b[GROUP] && (width == UPRIGHT ? upright_iou(a, b) : rotated_iou(a, b)) > threshold;
}

// A thread owns one word of `masks`, (images, 32 * words, words). Bit j of a row says that it covers the
// later slot j. A warp has 32 rows and one word, so its threads read the same columns.
template <typename T>
__global__ void overlap_masks(i64 count, i64 slots, i32 width, i64 first, i32 words, const T* shapes,
                              double threshold, i32 most, const i32* counts, const u8* dropped, u32* masks) {
  const i64 i = item();
  if (i >= count) return;
  const int row = i % (32 * words), word = i / (32 * words) % words;
  const i64 image = i / (32 * words * words), base = image * slots + first;
  if (counts[image] >= most) return;
  const int end = int(lesser<i64>(32 * word + 32, slots - first));
  const T *stripe = shapes + base * width, *own = stripe + row * width;
  u32 bits = 0;
  if (row < end && !dropped[base + row] && !(own[GROUP] < 0))
    for (int j = 32 * word; j < end; ++j)
      if (j > row && !dropped[base + j] && covers(own, stripe + j * width, width, T(threshold)))
        bits |= 1u << j % 32;
  masks[(image * 32 * words + row) * words + word] = bits;
}

// One warp for each image. Lane w keeps word w of the slots that are covered so far. `survivors`, (images, 32
// * words), gets the stripe's surviving slots, and `fresh` their number.
template <typename T>
__global__ void __launch_bounds__(32)
select_survivors(i64 slots, i32 width, i64 first, i32 words, const T* shapes, i32 most, const u8* dropped,
                 const u32* masks, i64 size, const i64* order, bool compact, i32* rows, i32* counts,
                 i32* survivors, i32* fresh) {
  const i64 image = blockIdx.x;
  const int lane = threadIdx.x, before = counts[image];
  int kept = before;
  u32 covered = 0;
  for (int word = 0; word < words && kept < most; ++word) {
    const i64 slot = first + 32 * word + lane, at = image * slots + slot;
    const u32* tile = masks + (image * words + word) * 32 * words;
    u32 later[32];  // loaded together, before it is known which are needed, to wait for memory only once
#pragma unroll
    for (int row = 0; row < 32; ++row) later[row] = lane < words ? tile[row * words + lane] : 0;
    const bool waiting = slot < slots && !dropped[at] && !(shapes[at * width + GROUP] < 0);
    u32 alive = __ballot_sync(WHOLE_WARP, waiting) & ~covered;  // it means something in lane `word` alone
#pragma unroll
    for (int row = 0; row < 32; ++row)
      if (alive >> row & 1) alive &= ~later[row];
    alive = __shfl_sync(WHOLE_WARP, alive, word);
#pragma unroll
    for (int row = 0; row < 32; ++row)
      if (alive >> row & 1) covered |= later[row];
    const int rank = kept + __popc(alive & ((1u << lane) - 1));
    if (alive >> lane & 1 && rank < most) {
      rows[image * size + (compact ? rank : slot)] = i32(order[image * size + slot]);
      survivors[image * 32 * words + rank - before] = i32(slot);
    }
    kept = lesser(kept + __popc(alive), most);
  }
  __syncwarp();
  if (lane == 0) counts[image] = kept, fresh[image] = kept - before;
}

// A thread has one later slot and one share of the survivors. Threads race to drop a slot, but all write the
// same.
template <typename T>
__global__ void suppress_later(i64 count, i64 slots, i32 width, i64 first, i32 words, const T* shapes,
                               double threshold, i32 most, const i32* counts, const i32* survivors,
                               const i32* fresh, u8* dropped) {
  const i64 i = item();
  if (i >= count) return;
  const i64 later = slots - first - 32 * words, shares = 32 * words / SHARE, image = i / (later * shares);
  const i64 at = image * slots + (slots - later) + i % later;
  const int begin = i / later % shares * SHARE, end = lesser(begin + SHARE, fresh[image]);
  volatile u8* flag = dropped + at;
  if (begin >= end || counts[image] >= most || *flag || shapes[at * width + GROUP] < 0) return;
  for (int k = begin; k < end; ++k) {
    const T* survivor = shapes + (image * slots + survivors[image * 32 * words + k]) * width;
    if (covers(survivor, shapes + at * width, width, T(threshold))) {
      *flag = 1;
      return;
    }
  }
}
