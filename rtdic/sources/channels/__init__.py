"""External measurement channels, such as load or temperature, sampled at the time of each exposure."""
