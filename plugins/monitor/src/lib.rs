//! The monitoring port of flumen: metrics, health and a live page.
