#include "resets.h"

/* The row after an episode's end is the reset, unless the caller has reset the env by hand: then
 * the env skips its own reset, and the row is a real step that starts from another observation.
 *
 * If the caller said so, the row is a step unless it looks like a reset in every way. If not, the
 * mode is believed unless the row is unlike a reset. Another observation shows that only where the
 * caller usually passes observations on unchanged, which a running normalizer does not. */
bool sr_is_reset(sr_resets *resets, sr_writer *writer, char *const *columns, size_t index,
                 int64_t stream) {
    const sr_ring *ring = writer->claimer.ring;
    int64_t last = SR_STREAM_ENDED(stream);
    float reward;
    memcpy(&reward, columns[ring->next_obs - 1] + index * sizeof reward, sizeof reward);
    bool usual_reward = reward == resets->reward, flagged = sr_ends_episode(ring, columns, index);
    bool elsewhere = sr_compare(writer, columns, index, last & ~SR_STREAM_DOUBT) == SR_DIFFERENT;
    bool unchanged = writer->matched > 2 * writer->mismatched;

    if (last & SR_STREAM_DOUBT)
        return usual_reward && !flagged && (!elsewhere || (writer->mismatched && !unchanged));
    if (elsewhere && (flagged || (unchanged && !(resets->seen && usual_reward)))) return false;
    *resets = (sr_resets){true, reward};
    return true;
}
