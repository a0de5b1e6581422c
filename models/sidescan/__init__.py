"""Side-scan sonar: a simulator, the seabed paper's study, and segmentation of images of any size."""
