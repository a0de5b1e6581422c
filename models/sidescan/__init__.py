"""Side-scan sonar: the seabed paper's study, and segmentation of image files."""
