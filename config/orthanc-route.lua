-- Routes each CT or endoscopy study from Orthanc to Hyoid once it has stopped arriving.
-- Name this file under "LuaScripts", and Hyoid under "DicomModalities": see orthanc.json.

-- The key in "DicomModalities". Give that entry an AE title from Hyoid's [[indications]] only if
-- every study routed here is of a known cancer of that site. Keep an entry with the node's own title
-- too, or Orthanc refuses its queries.
local HYOID = 'hyoid'

-- Hyoid's results make the study stable a second time, so it is routed again. That is safe: Hyoid
-- sees that nothing has changed. It is also how a late series or a correction reaches Hyoid.
function OnStableStudy(studyId, tags, metadata)
  local wanted, has_images = {}, false
  for _, series in ipairs(ParseJson(RestApiGet('/studies/' .. studyId .. '/series'))) do
    local modality = series['MainDicomTags']['Modality']
    local is_image = modality == 'CT' or modality == 'ES'
    has_images = has_images or is_image
    -- A KO may be a note that rejects some of the images.
    if is_image or modality == 'KO' then
      table.insert(wanted, series['ID'])
    end
  end
  if has_images then
    -- As a job, so that a slow transfer does not hold up Orthanc's other scripts.
    local request = { Resources = wanted, Synchronous = false }
    RestApiPost('/modalities/' .. HYOID .. '/store', DumpJson(request, true))
  end
end
