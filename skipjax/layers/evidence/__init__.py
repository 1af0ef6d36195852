"""What each array is, as shown by a trace, a module's type, a configuration, or the shapes and names in a file."""
