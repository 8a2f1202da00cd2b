// Sorting the lanes of a (lanes, n) array. Keys come as bits, and cpu/sorting.py defines their ranks.

#include "common.cuh"

// `code` holds the sign bit, infinity (0 for integers), and the bits to invert.
template <typename Word>
__device__ inline Word rank_of(Word word, const Axes& code) {
  const Word sign = Word(code[0]), infinity = Word(code[1]);
  const Word turned = word ^ Word(code[2]), size = word & Word(~sign);
  if (!infinity) return turned ^ sign;
  if (size > infinity) return Word(~0ull);
  return Word(turned & sign ? sign - size : sign + size);
}

// Keys past a lane's count have the greatest rank. They come last in it, so a stable sort leaves them there.
template <typename Word>
__device__ inline Word rank_at(const Word* keys, i64 n, i64 lane, i64 j, const i32* counts, const Axes& code) {
  return j < n && (!counts || j < counts[lane]) ? rank_of(keys[lane * n + j], code) : Word(~0ull);
}

// For short lanes: a key's place is the number of keys that go before it.
template <typename Word>
__global__ void rank_sort(i64 count, i64 n, const Word* keys, Axes code, const i32* counts, i64* order) {
  if (item() >= count) return;
  const i64 lane = item() / n, own = item() % n;
  const Word mine = rank_at(keys, n, lane, own, counts, code);
  int before = 0;
  for (int j = 0; j < n; ++j) {
    const Word other = rank_at(keys, n, lane, j, counts, code);
    before += other < mine || (other == mine && j < own);
  }
  order[lane * n + before] = own;
}

// Each key's rank, below its lane's number where a Packed has room for that.
template <typename Word, typename Packed>
__global__ void pack_keys(i64 count, i64 n, const Word* keys, Axes code, const i32* counts, Packed* packed) {
  if (item() >= count) return;
  const i64 lane = item() / n;
  Packed word = rank_at(keys, n, lane, item() % n, counts, code);
  if constexpr (sizeof(Packed) > sizeof(Word)) word |= Packed(lane) << 8 * sizeof(Word);
  packed[item()] = word;
}

// The least rank in each block of `width` keys. `team` neighbouring threads, a power of two, share a block.
template <typename Word>
__global__ void block_ranks(i64 count, i32 team, i64 n, const Word* keys, Axes code, i64 width, Word* ranks) {
  const i64 block = item() / team, blocks = (n + width - 1) / width, first = block % blocks * width;
  u64 least = ~0ull;
  for (i64 j = item() % team; item() < count && j < width; j += team)
    least = lesser<u64>(least, rank_at(keys, n, block / blocks, first + j, nullptr, code));
  for (int step = 1; step < team; step *= 2) least = lesser(least, __shfl_xor_sync(WHOLE_WARP, least, step));
  if (item() < count && item() % team == 0) ranks[block] = Word(least);
}

// The ranks and positions of the keys in the chosen blocks, which make `length` keys in each lane.
template <typename Word>
__global__ void open_blocks(i64 count, i64 length, i64 n, const Word* keys, Axes code, i64 width,
                            const i64* blocks, Word* ranks, i64* positions) {
  if (item() >= count) return;
  const i64 position = blocks[item() / width] * width + item() % width;
  ranks[item()] = rank_at(keys, n, item() / length, position, nullptr, code);
  positions[item()] = position;
}

// Gather k values from each lane of n, or put them `back`.
template <typename Word>
__global__ void gather_or_scatter(i64 count, i64 k, i64 n, const Word* source, const i64* index, bool back,
                                  Word* target) {
  if (item() >= count) return;
  const i64 far = item() / k * n + index[item()];
  target[back ? far : item()] = source[back ? item() : far];
}
