//! Process ids, credentials, groups and sessions.

#![no_std]
#![forbid(unsafe_code)]
