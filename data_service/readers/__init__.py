"""Files of events as they are downloaded: unpacked, recognised, and read into columns."""
