//! The laws and results of each summed type.
