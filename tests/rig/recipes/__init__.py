"""What the stand-in images and downloads are made of. Editing a module remakes its parts."""
