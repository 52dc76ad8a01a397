//! What goes wrong on a device in the field.
