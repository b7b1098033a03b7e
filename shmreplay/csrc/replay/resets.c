#include "resets.h"

/* A vector of rewards becomes one number, which is 0 if they all are. */
static double reward_of(const sr_step_writer *writer, size_t index) {
    size_t size = writer->base.claimer.ring->fields[writer->roles.reward].size;
    const char *rewards = writer->base.columns[writer->roles.reward] + index * size;
    double mixed = 0;
    for (size_t at = 0; at < size; at += sizeof(float)) {
        float reward;
        memcpy(&reward, rewards + at, sizeof reward);
        mixed = 0.731 * mixed + reward;
    }
    return mixed;
}

/* The row after an episode's end is the reset, unless the caller has reset the env by hand: then
 * the env skips its own reset, and the row is a real step that starts from another observation.
 *
 * If the caller said so, the row is a step unless it looks like a reset in every way. If not, the
 * mode is believed unless the row is unlike a reset. Another observation shows that only where the
 * caller usually passes observations on unchanged, which a running normalizer does not. */
bool sr_is_reset(sr_resets *resets, sr_step_writer *writer, size_t index, int64_t stream) {
    int64_t last = SR_STREAM_ENDED(stream);
    if (last & (SR_STREAM_RESET | SR_STREAM_DUE)) return last & SR_STREAM_DUE;
    if (!resets->expected) return false;
    double reward = reward_of(writer, index);
    bool usual_reward = reward == resets->reward, flagged = sr_ends_episode(writer, index);
    bool elsewhere = sr_compare(writer, index, last & SR_ID_BITS) == SR_DIFFERENT;
    bool unchanged = writer->matched > 2 * writer->mismatched;

    if (last & SR_STREAM_DOUBT)
        return usual_reward && !flagged && (!elsewhere || (writer->mismatched && !unchanged));
    if (elsewhere && (flagged || (unchanged && !(resets->seen && usual_reward)))) return false;
    *resets = (sr_resets){true, true, reward};
    return true;
}
