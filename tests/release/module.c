/* A provider's module whose table the test fills in. It has room for a later release's. */
__attribute__((visibility("default"))) void *weft_provider[64];
