"""Amazon SageMaker: the request for a training job, the API's limits on it, and following the job."""
