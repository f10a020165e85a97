/* The verbs provider's offers and routes, over two ports that no device stands behind. */
#pragma once

#include <weft/provider.h>

/* Sets `offer`, `answer` and `confirm`. */
void verbs_mock_install(const struct weft_core *core, struct weft_provider *calls);
void verbs_mock_disconnect(struct weft_link *link);
/* NULL once it is disconnected. */
struct weft_link *verbs_mock_newest(void);
size_t verbs_mock_links(void);
