/* What the files behind a channel's types share. */
#ifndef SR_BINDINGS_CHANNEL_H
#define SR_BINDINGS_CHANNEL_H

#include "bindings.h"

#include "../channel/mailbox.h"

/* How a request or a reply looks in Python. */
typedef struct {
    PyObject *template;
    Node *nodes;
    Leaf *leaves;
    size_t count;
} Form;

/* Every change to a mailbox is made with the GIL held, after a look at `closed`. So once another
 * thread has closed the handle and given up its locks, this process writes to no mailbox. */
typedef struct {
    PyObject_HEAD
    sr_channel view;
    Form request, reply;
    Mapping *mapping; /* NULL once it is closed */
    size_t nbytes;
    bool closed;
} Mailboxes;

/* One array for each leaf of a form. */
typedef struct {
    PyObject **arrays;
    char **data;
    size_t count;
} Columns;

bool mailboxes_are_open(Mailboxes *self);
/* From a user's value, whose rows must be `*rows` unless that is -1. False if Python must convert
 * it first, or with an exception. */
bool take_columns(const Form *form, PyObject *value, npy_intp *rows, Columns *columns);
bool new_columns(const Form *form, npy_intp rows, Columns *columns);
void free_columns(Columns *columns);

#endif
