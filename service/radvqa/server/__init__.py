"""The server. `launcher` runs `api_process` in its own process, or in several under `supervisor`.

A transport (`rest`, `grpc`) checks the key (`auth`), reads the body under the upload limits (`admission`),
makes one call to `InferenceHandler`, converts the result, and records the outcome (`request_context`).

The handler admits the work (`admission`), chooses the version (`model_manager`), decodes the image
(`decoding`), runs the engine, and gives the shadow version a copy (`shadow`).
"""
