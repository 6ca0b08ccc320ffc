// Pulls a later kernel's weights into the cache while this one runs: each thread reads a word from a few of its lines.
layout(binding = 11) volatile readonly buffer Upcoming { uint data[]; } upcoming_words;
layout(constant_id = 90) const int WARMING_TURNS = 0;

uint warmed[WARMING_TURNS + 1];

void start_warming() {
  const uint LINE_WORDS = 16u;
  UNROLL for (int turn = 0; turn < WARMING_TURNS; ++turn) {
    uint word = ((uint(group_index()) * WARMING_TURNS + turn) * THREADS + thread_index()) * LINE_WORDS;
    warmed[turn] = 0u;
    if (word < uint(upcoming_words.data.length())) warmed[turn] = upcoming_words.data[word];
  }
}

void finish_warming() {
  UNROLL for (int turn = 0; turn < WARMING_TURNS; ++turn) await(warmed[turn]);
}
