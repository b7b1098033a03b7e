"""A channel for batched inference. csrc/channel/mailbox.h tells its protocol."""
