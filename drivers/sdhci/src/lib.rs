//! The driver of an SD card on either of the Raspberry Pi 4's SD host controllers.
//!
//! The processor moves the data. These controllers do not snoop the caches, and on early chips they
//! reach only the first gigabyte, so DMA would take cache maintenance and a copy as well.

#![no_std]
#![forbid(unsafe_code)]

mod card;
mod host;

pub use mortise_partitions::Peers;

const NAME: &str = "sdhci";

/// The service.
pub type Server = mortise_partitions::Drives<card::Card>;
