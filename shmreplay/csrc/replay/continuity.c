#include "continuity.h"

int64_t sr_number_steps(const sr_steps_to_number *steps, sr_stream_place *places, int64_t episode,
                        int64_t first_t) {
    for (size_t i = 0; i < steps->count; i++) {
        sr_stream_place *place = &places[steps->streams[i]];
        sr_comparison found = steps->same[i] ? SR_SAME : SR_DIFFERENT;
        if (place->t < 0) found = SR_UNKNOWN;
        if (!sr_continues(found, place->by_flags)) {
            place->episode = episode++;
            place->t = i ? 0 : first_t;
        }
        steps->episodes[i] = place->episode;
        steps->times[i] = place->t;
        place->t = steps->ended[i] ? -1 : place->t + 1;
    }
    return episode;
}
