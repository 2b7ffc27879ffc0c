//! Network sources and sinks for flumen: netcat, syslog and HTTP.
