"""Labelling files and folders. A folder is one survey, whose tiles are each other's context.

`predict_files` takes each file through five stages, in this order:

1. `plan_stage` checks every header and lists a job for each file that is due. It takes the run and its options from
   `request`, each file's destination from `output_paths`, its neighbours from `footprints`, the folder's lock from
   `output_folder`, and what has been done before from `manifest` and `snapshot`.
2. `read_stage` cuts the file's buffer, the points around it, out of its neighbours, and then reads the file itself.
3. `label_stage` loads the model, and TensorFlow with it, and has the `Segmenter` give each point a class.
4. `write_stage` decides which codes change, and writes the copy of the file.
5. `record_stage` notes the outcome in the report and the manifest.

Stages 2 to 5 are run by `in_process`, which overlaps them between files, or by `dask_cluster`. `file_jobs` has the
plain types that pass from one stage to the next.
"""
