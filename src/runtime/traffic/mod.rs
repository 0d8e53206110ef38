//! Bytes on their way to, from and between devices.

pub mod gather;
pub mod table;
pub mod transfer;
pub mod uploads;
