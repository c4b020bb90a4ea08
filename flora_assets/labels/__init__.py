"""The label interface, and a module for each built-in label. Labels do not touch the lake."""
