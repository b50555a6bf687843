"""Files that travel with a job: which ones, and the parcel in which its output returns."""
