//! What a service is written against.

#![no_std]
