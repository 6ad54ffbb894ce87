"""The measurements. Each takes the sizes, and returns figures that JSON can hold."""
