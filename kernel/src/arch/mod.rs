//! All that depends on the processor. Each architecture offers the same names:
//!
//! | Concern | Names |
//! |---|---|
//! | Boot | `image_start`, `init_machine`, `enable_domains`, `init_core`, `core_count`, `start_core` |
//! | The core | `core`, `current_thread`, `Local`, `interrupts_on`, `interrupts_off`, `interrupts_are_on`, `wait_for_interrupt`, `pause`, `halt` |
//! | Paging | `Entry`, `make_root`, `empty_root`, `load_root`, `sync_tables`, `flush_user`, `flush_kernel`, `flush_thread_stack` |
//! | Memory | `direct_map_offset`, `direct_map_end`, `reach`, `zero_page`, `copy_page`, `copy_bytes`, `copy_words`, `try_copy`, `sync_instructions` |
//! | Threads | `Context`, `switch`, `save_fp`, `load_untrusted_fp`, `thread_pointer`, `set_thread_pointer` |
//! | Leaving the kernel | `run_program`, `enter_process`, `Domain`, `prepare_domain`, `enter_domain`, `can_hide_programs`, `DOMAINS_MAY_NEED_COVER` |
//! | Hardening | `enable_branch_protection`, `without_signature`, `monitor` |
//! | Devices | `Line`, `Ports`, `sync_device`, `pci_host`, `kick`, `counter`, `set_timer`, `log_byte`, `entropy`, `can_reboot`, `shut_down` |
//!
//! In turn it calls `boot::first_core`, `boot::later_core`, `call::from_domain`,
//! `call::from_process`, `trap::in_unit` and `trap::in_kernel`.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;
